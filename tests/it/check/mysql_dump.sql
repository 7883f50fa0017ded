-- In the form of the output of `mysqldump --databases coupons`.

/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;
/*!50503 SET NAMES utf8mb4 */;
/*!40014 SET @OLD_FOREIGN_KEY_CHECKS=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;

CREATE DATABASE /*!32312 IF NOT EXISTS*/ `coupons` /*!40100 DEFAULT CHARACTER SET utf8mb4 */;

USE `coupons`;

DROP TABLE IF EXISTS `line`;
CREATE TABLE `line` (
  `cart` varchar(20) NOT NULL,
  `note` text COMMENT 'It''s free text; any length',
  `image` blob,
  CONSTRAINT `line_ibfk_1` FOREIGN KEY (`cart`) REFERENCES `cart` (`owner`) ON DELETE CASCADE
) ENGINE=InnoDB;

LOCK TABLES `line` WRITE;
/*!40000 ALTER TABLE `line` DISABLE KEYS */;
INSERT INTO `line` VALUES ('ann','it\'s; -- no comment',0x00FF),('ann',NULL,NULL),
('bob','twice',''),('bob','twice','');
/*!40000 ALTER TABLE `line` ENABLE KEYS */;
UNLOCK TABLES;

CREATE TABLE `cart` (`owner` varchar(20) NOT NULL, PRIMARY KEY (`owner`)) ENGINE=InnoDB;
INSERT INTO `cart` VALUES ('ann'),('bob');
CREATE TABLE `coupon` (`used` tinyint(1), `views` int) ENGINE=InnoDB;
CREATE TABLE `redemption` (
  `id` int NOT NULL AUTO_INCREMENT,
  `customer` text,
  `code` text,
  `at` timestamp NULL DEFAULT CURRENT_TIMESTAMP,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=7;

DELIMITER ;;
CREATE DEFINER=`root`@`localhost` PROCEDURE `reset_views`()
BEGIN
  UPDATE coupon SET views = 0;
END ;;
DELIMITER ;
/*!40014 SET FOREIGN_KEY_CHECKS=@OLD_FOREIGN_KEY_CHECKS */;
